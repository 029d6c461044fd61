# The progression paper's scorer over clusters, which can draw a map.
# headway train progression/unsupervised
#
# The final model of the progression paper's appendix G. Any setting under `clusters` may be a list to search.
family: clusters
model:
  pretrained: sentence-transformers/all-mpnet-base-v2
data:
  path: data/p4g
clusters:
  method: kmeans
  k: 21
  recency: 0.3
  dimensions: null
  normalize: true
  distance: euclidean
  inverse_distance: true
  standardized_proximity: false
