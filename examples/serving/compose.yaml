# MODEL=/absolute/path/to/models/photos docker compose -f examples/serving/compose.yaml up
#
# The server has no authentication, so it listens on this machine only.
services:
  model: &server
    image: tensorflow/serving
    # The weights never change, so oneDNN may keep them in its own layout.
    environment: {MODEL_NAME: model, TF_ONEDNN_ASSUME_FROZEN_WEIGHTS: "1"}
    volumes: ["${MODEL:?name the folder that holds the versions}:/models/model:ro"]
    ports: ["127.0.0.1:8501:8501"]
    restart: unless-stopped
    # Each request runs by itself, so none can fail another. The thread count bounds their memory together.
    command: [--rest_api_num_threads=4]

  # For one program of your own that sends many small requests: `... up batched`. Requests then run together, and a
  # bad one fails its whole batch, so never open this one to other clients.
  batched:
    <<: *server
    profiles: [batched]
    volumes:
      - "${MODEL:?name the folder that holds the versions}:/models/model:ro"
      - ./batching.config:/batching.config:ro
    ports: ["127.0.0.1:8502:8501"]
    command: [--enable_batching=true, --batching_parameters_file=/batching.config]
