"""The two front doors to one experiment, `tgl run` and `flwr run`, and the run folder."""
