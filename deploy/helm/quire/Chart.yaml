apiVersion: v2
name: quire
description: An LLM server with vLLM's interfaces, on one host or several
type: application
version: 0.1.0
