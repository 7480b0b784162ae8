package controller

func (c *Controller) addLocks() error { return nil }
