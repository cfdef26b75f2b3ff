"""How predictions are scored, from sums that add up over sites: AUC, margins, fairness and gain."""
