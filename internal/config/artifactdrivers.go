package config

func readArtifactDrivers(r *reading) error { return tolerantly(r, &r.config.ArtifactDrivers) }
