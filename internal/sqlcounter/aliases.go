package sqlcounter

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/scopealias"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

// aliasAttemptTimeout limits a read of one primary while another remains to be tried.
const aliasAttemptTimeout = 500 * time.Millisecond

// FindOwners implements gormbackend.AliasStore. Any primary can answer.
func (s *Store) FindOwners(ctx context.Context, stmt *gorm.DB, classes []*scopealias.Class) error {
	find := func(table scopealias.Table) error { return table.FindOwners(classes) }
	last := len(s.servers) - 1
	for _, server := range s.servers[:last] {
		attemptCtx, cancel := context.WithTimeout(ctx, aliasAttemptTimeout)
		err := server.runOnAliases(attemptCtx, stmt, classes, find)
		cancel()
		if err == nil {
			return nil
		}
	}
	return s.servers[last].runOnAliases(ctx, stmt, classes, find)
}

// ElectOwners implements gormbackend.AliasStore. The first primary decides, and the others get a copy.
func (s *Store) ElectOwners(ctx context.Context, stmt *gorm.DB, classes []*scopealias.Class) error {
	err := s.servers[0].runOnAliases(ctx, stmt, classes, func(table scopealias.Table) error { return table.ElectOwners(classes) })
	if err != nil {
		return err
	}
	for _, server := range s.servers[1:] {
		err = errors.Join(err, server.runOnAliases(ctx, stmt, classes, func(table scopealias.Table) error { return table.InsertOwners(classes) }))
	}
	return err
}

func (s *server) runOnAliases(ctx context.Context, stmt *gorm.DB, classes []*scopealias.Class, work func(scopealias.Table) error) error {
	return s.db.Run(ctx, sqlstore.JoinTransaction(stmt, s.db), func(c sqlstore.Conn) error {
		keyColumn, err := s.prepareTable(c)
		if err != nil {
			return err
		}
		// idgen adds no rows to such a table, so a spelling has a counter only if the user inserted it.
		if !keyColumn.isUnique || keyColumn.isNumeric {
			for _, class := range classes {
				class.Owner, class.HasOwner = class.Candidates[0], true
			}
			return nil
		}
		return work(scopealias.Table{
			Conn: c, Name: s.table.Name, NameColumn: "biz_type", ValueColumn: "max_id",
			Defaults: map[dialect.Raw]int64{"step": 1, "version": 0},
		})
	})
}
