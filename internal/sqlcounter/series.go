package sqlcounter

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

const countSeries = "SELECT COUNT(*) FROM (SELECT 1 AS one FROM {table} WHERE biz_type LIKE {pattern} ESCAPE '!' LIMIT 1) AS found"

// HasCounter implements gormbackend.CounterFinder. Any primary can have the counter.
func (s *Store) HasCounter(ctx context.Context, _ *gorm.DB, pattern string, _ []string) (_ bool, err error) {
	for _, server := range s.servers {
		var count int
		err = cmp.Or(err, server.db.Run(ctx, nil, func(c sqlstore.Conn) error {
			if keyColumn, err := server.prepareTable(c); err != nil || keyColumn.isNumeric {
				return err
			}
			return c.Query(countSeries, server.addTableArgs(sqlstore.Args{"pattern": pattern}), sqlstore.Into(&count))
		}))
		if count > 0 {
			return true, nil
		}
	}
	return false, err
}
