# accelerate launch -m headway.train planner/plain-augesc
extends: planner/plain-esconv
data:
  path: data/augesc
