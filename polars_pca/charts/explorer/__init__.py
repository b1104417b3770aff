"""The explorer: linked panels in one chart. It runs in the page and needs no server."""
