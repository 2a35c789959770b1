package jetstream

func (c *connection) watchStreams(*chores) {}
