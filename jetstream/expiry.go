package jetstream

import "context"

func (c *connection) watchExpiry(context.Context, *chores) {}
