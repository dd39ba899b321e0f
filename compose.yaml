# PostgreSQL and two copies of `everlog serve`, on ports 8750 and 8751 of this machine. See docs/team.md.
# Not run: the project's checks have no container runtime.
services:
  postgres:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: everlog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=everlog]
      interval: 5s
    restart: unless-stopped

  everlog:
    build: .
    environment:
      EVERLOG_STORE: postgresql://everlog@postgres/everlog
      PGPASSWORD: ${POSTGRES_PASSWORD}
    ports:
      - 127.0.0.1:8750-8751:8750
    deploy:
      replicas: 2
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped

volumes:
  data:
