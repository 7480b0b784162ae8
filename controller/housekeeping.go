package controller

func (c *Controller) addHousekeeping() error { return nil }
