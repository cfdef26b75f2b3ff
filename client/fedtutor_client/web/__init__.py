"""The school's server: the API for a platform, the teacher's pages, and who may see them."""
