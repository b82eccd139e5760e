"""The page: everything that depends on Bokeh or produces HTML."""
