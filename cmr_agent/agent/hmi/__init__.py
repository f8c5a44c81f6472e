"""The operator HMI and its JSON API. The pages are plain ES modules in `static/`."""
