"""Alembic revisions of the database. `Database.migrate` applies them."""
