"""Reports: run folders are read, grouped by seed, plotted as charts, and drawn on a page.

PyTorch and Flower load only with what a run calls: `at_end`, `structure` and `tensorboard_log`.
"""
