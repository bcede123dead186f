package segment

import (
	"context"
	"strings"

	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Status returns what each primary has stored about each sequence, and about each scope and period
// of one. It changes nothing. If a primary fails, it returns the error with the answers of the others.
func (s *Strategy) Status(ctx context.Context) ([]strategies.Status, error) {
	return s.counters.Status(ctx, func(row string) (string, *sqlstore.Table) {
		if strings.HasPrefix(row, sqlcounter.TicketRows) {
			return "", nil
		}
		return s.name + ",prefix=" + row, nil
	})
}

// Raise makes every later reservation of a sequence exceed floor. It never lowers a counter, creates
// a missing one, and is safe beside running writers, which still use up the keys that they have
// cached. After an error some primaries may be left out: call it again.
func (s *Strategy) Raise(ctx context.Context, prefix string, floor int64) error {
	return s.counters.Raise(ctx, "", prefix, nil, floor)
}
