"""How an index's passages, postings and facts are laid out as bytes. Every back end stores these, and adds the SQL."""
