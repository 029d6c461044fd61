# accelerate launch -m headway.train planner/plain-extes
extends: planner/plain-esconv
data:
  path: data/extes
