# accelerate launch -m headway.train planner/plain-serveforemo
extends: planner/plain-esconv
data:
  path: data/serveforemo
