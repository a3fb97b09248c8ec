"""Sphinx's settings for the API reference, which `make reference` builds from the docstrings."""

project = "accelrt"
extensions = ["sphinx.ext.autodoc"]
default_role = "code"
autodoc_default_options = {"members": True, "imported-members": True, "inherited-members": "BaseException,int,tuple"}
autodoc_mock_imports = ["torch"]
html_show_copyright = False
