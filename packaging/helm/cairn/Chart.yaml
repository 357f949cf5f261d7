apiVersion: v2
name: cairn
description: A KV-cache server for hybrid Mamba/attention language models
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.26.0-0"
