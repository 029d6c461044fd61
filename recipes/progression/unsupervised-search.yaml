# The progression paper's whole search for its clusters' settings.
# headway train progression/unsupervised-search
#
# The whole grid of the progression paper's appendix F. Override a list with a shorter one to search a slice.
extends: progression/unsupervised
clusters:
  recency: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 1.9, 2]
  dimensions: [2, 16, 32, 64, 128, null]
  normalize: [true, false]
  distance: [cosine, euclidean]
  method: [kmeans, hdbscan]
  k: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30]
  inverse_distance: [true, false]
  standardized_proximity: [true, false]
  min_cluster_size: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100]
  soft_value_aggregation: [true, false]
  prob_scaling: [none, softmax, sum]
