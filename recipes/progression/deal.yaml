# A forecast of the points in Deal or No Deal, which reads the brief.
# headway train progression/deal
#
# Forecasts the points of Deal or No Deal from the assistant's brief and the talk, with no knowledge of the rule.
family: points
data:
  path: data/deal
