apiVersion: v2
name: tiphys
description: A controller for argoproj.io/v1alpha1 workflows
type: application
# A release replaces these two.
version: 0.0.0-dev
appVersion: dev
kubeVersion: ">=1.27.0-0"
