"""How a site scores a model on its own answers. The metrics are in `fedtutor_common.scoring`."""
