# The image of `everlog serve`, for compose.yaml. The project's checks do not build it.
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE NOTICE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[postgres]" && useradd --create-home everlog
USER everlog
EXPOSE 8750
CMD ["everlog", "serve", "--host", "0.0.0.0"]
