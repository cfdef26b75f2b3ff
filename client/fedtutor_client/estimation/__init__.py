"""The estimator behind every level, risk, flag and chance. Nothing here imports torch.

It works in two steps. First, each student's answers add *evidence* to the questions and skills
that they are on. Evidence is plain sums, so it adds up over students and over schools, in any
order. Second, a Bayesian filter reads one student's answers in time order, with each question
calibrated from everyone else's evidence.
"""
