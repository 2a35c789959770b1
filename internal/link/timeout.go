package link

import "context"

// WithDefaultTimeout limits a context that has no deadline to [PublishTimeout].
func WithDefaultTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	_, hasDeadline := ctx.Deadline()
	if hasDeadline {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, PublishTimeout)
}
