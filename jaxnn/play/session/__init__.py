"""The state and the training of one browser tab, without Bokeh or HTML."""
