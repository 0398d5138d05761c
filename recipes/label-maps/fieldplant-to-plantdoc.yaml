format_version: 1
description: >-
  FieldPlant's classes under PlantDoc's names. Model-labelled: a language model matched the names, and no plant
  pathologist has checked them. The classes set to null have no certain counterpart in PlantDoc.
classes:
  Corn Gray leaf spot: Corn Gray leaf spot
  Corn leaf blight: Corn leaf blight
  Corn rust leaf: Corn rust leaf
  Tomato healthy: Tomato leaf
  Tomato leaf mosaic virus: Tomato leaf mosaic virus
  Tomato leaf yellow virus: Tomato leaf yellow virus

  Tomato blight leaf: null  # PlantDoc tells early from late blight, and this name does not say which
  Tomato Brown Spots: null  # a symptom of several of PlantDoc's diseases
  Tomato bacterial wilt: null  # not bacterial spot
  Corn Healthy: null  # PlantDoc has no healthy corn
  Corn Brown Spots: null
  Corn Charcoal: null
  Corn Chlorotic Leaf Spot: null
  Corn Insects Damages: null
  Corn Mildew: null
  Corn Purple Discoloration: null
  Corn Smut: null
  Corn Streak: null
  Corn Stripe: null
  Corn Violet Decoloration: null
  Corn Yellow Spots: null
  Corn Yellowing: null
  Cassava Bacterial Blight: null
  Cassava Brown Leaf Spot: null
  Cassava Healthy: null
  Cassava Mosaic: null
  Cassava Root Rot: null
