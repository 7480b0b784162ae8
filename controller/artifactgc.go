package controller

func (c *Controller) addArtifactGC() error { return nil }
