"""Users' tables: labels, links and taxonomies. Every cell is text, and what is ambiguous is refused."""
