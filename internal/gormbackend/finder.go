package gormbackend

import (
	"context"

	"gorm.io/gorm"
)

// CounterFinder is an optional ability of an AliasStore, which has the counters of all scopes and periods.
type CounterFinder interface {
	// HasCounter reports whether a counter other than newNames has a name that is LIKE pattern, with
	// the escape character "!". stmt is the statement that needs a new counter, and is nil unless that is gapless.
	HasCounter(ctx context.Context, stmt *gorm.DB, pattern string, newNames []string) (bool, error)
}
