package controller

func (c *Controller) addCron() error { return nil }
