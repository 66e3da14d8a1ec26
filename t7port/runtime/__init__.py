"""Where a run happens: devices, ranks, signals and cluster environments."""
