package ticket

import (
	"context"
	"strings"

	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Status returns what each primary has stored about each sequence. It changes nothing. If a primary
// fails, it returns the error together with the answers of the others.
func (s *Strategy) Status(ctx context.Context) ([]strategies.Status, error) {
	return s.counters.Status(ctx, func(row string) (string, *sqlstore.Table) {
		prefix, ours := strings.CutPrefix(row, sqlcounter.TicketRows)
		if !ours {
			return "", nil
		}
		return s.name + ",prefix=" + prefix, new(sqlcounter.TicketTable(s.table(prefix)))
	})
}

// Raise makes every later reservation of a sequence exceed floor. It never lowers a counter, creates
// a missing one, and is safe beside running writers, which still use up the keys that they have
// cached. After an error some primaries may be left out: call it again.
func (s *Strategy) Raise(ctx context.Context, prefix string, floor int64) error {
	return s.counters.Raise(ctx, sqlcounter.TicketRows, prefix, new(sqlcounter.TicketTable(s.table(prefix))), floor)
}

// TableName returns the name of a prefix's ticket table, which only MySQL and MariaDB have.
func (s *Strategy) TableName(prefix string) string { return s.table(prefix) }
