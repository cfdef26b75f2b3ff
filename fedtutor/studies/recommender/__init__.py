"""Paper 1: RecommenderNet with each student as a client, beside pooled XGBoost."""
