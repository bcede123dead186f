package idgen

import (
	"github.com/gorm-idgen/idgen/internal/routing"
	"github.com/gorm-idgen/idgen/strategies"
)

// Errors to test for with errors.Is. The cause stays wrapped.
var (
	// ErrInvalidTag is a mistake in a tag, or a field that cannot hold its keys.
	ErrInvalidTag = strategies.ErrInvalidTag
	// ErrUnavailable means that no keys could be had in time. A later call may succeed.
	ErrUnavailable = strategies.ErrUnavailable
	// ErrMisconfigured means that a retry is useless: the store, the account or this client is set up
	// in a way that could repeat keys. The message names the setting. From a store it comes with ErrUnavailable.
	ErrMisconfigured = strategies.ErrMisconfigured
	// ErrExhausted means that a sequence has outgrown its field or its format.
	ErrExhausted = strategies.ErrExhausted
	// ErrMissingShardKey is a statement on a ShardTabler that has neither a primary key nor a Table.
	ErrMissingShardKey = routing.ErrMissingShardKey
	// ErrClosed follows Close.
	ErrClosed = strategies.ErrClosed
)
