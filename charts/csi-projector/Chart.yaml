apiVersion: v2
name: csi-projector
description: Puts ConfigMaps, Secrets and more into pods as files, and keeps them current within milliseconds
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [csi, configmap, secret, projected]
