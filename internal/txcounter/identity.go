package txcounter

import (
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// CheckSingleDatabase implements gormbackend.TransactionalCounter.
func (s *Store) CheckSingleDatabase(stmt *gorm.DB, prefix string, newNames []string) error {
	db, err := s.findDatabase(stmt)
	if err != nil {
		return err
	}
	isConflict, err := s.isCountedElsewhere(stmt, db, prefix, newNames)
	if err != nil {
		return fmt.Errorf("%w: asking the other databases for the prefix %s: %w", strategies.ErrUnavailable, prefix, err)
	}
	if isConflict {
		return misconfigured(fmt.Errorf("the prefix %s counts in another database, and both would give the same numbers (write its rows to one, or add scope=)", prefix))
	}
	return nil
}

func (s *Store) isCountedElsewhere(stmt *gorm.DB, db *database, prefix string, newNames []string) (bool, error) {
	ctx, databases := stmt.Statement.Context, s.listDatabases()
	// Handles on two nodes of one cluster have different identities, but the same counters.
	if len(databases) > 1 {
		if hasPrefix, err := db.hasEarlierCounter(stmt, prefix, newNames); err != nil || hasPrefix {
			return false, err
		}
	}
	var others []*database
	for _, other := range databases {
		isSame, err := db.isSameAs(stmt, other)
		hasPrefix := false
		if err == nil && !isSame {
			hasPrefix, err = other.hasPrefix(ctx, prefix)
			others = append(others, other)
		}
		// A database that only has the plugin may be down, or give the account no rights on the table.
		if hasPrefix || err != nil && other.isUsed.Load() {
			return hasPrefix, err
		}
	}
	// Another database may not have committed its first number yet.
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(others, s.databaseByPrefix[prefix]) {
		return true, nil
	}
	s.databaseByPrefix[prefix] = db
	return false, nil
}

// isSameAs reports whether other is a handle on the counters of db, to which stmt writes.
func (db *database) isSameAs(stmt *gorm.DB, other *database) (bool, error) {
	if db == other || db.Dialect != other.Dialect {
		return db == other, nil
	}
	if other.IsWrittenBy(stmt) {
		return true, nil
	}
	identity, err := db.readIdentity(stmt, true)
	if err != nil {
		return false, err
	}
	otherIdentity, err := other.readIdentity(stmt, false)
	return identity != "" && identity == otherIdentity, err
}

// readIdentity returns "" for an SQLite database in memory. isWritten says that stmt writes to db.
func (db *database) readIdentity(stmt *gorm.DB, isWritten bool) (identity string, err error) {
	args := db.table.Args(db.Dialect)
	args["quoted_name"] = string(db.quoteDefaultTable())
	read := func(c sqlstore.Conn) error { return c.Query(db.TxCounter.Identity, args, sqlstore.Into(&identity)) }
	if isWritten {
		err = db.runForStatement(stmt.Statement.Context, stmt, read)
	} else {
		err = db.runOwn(stmt.Statement.Context, read)
	}
	return identity, err
}

const selectPrefix = `SELECT name, last_number FROM {table} WHERE last_number > 0 AND (name = {prefix} OR SUBSTR(name, 1, {length}) = {dated}) LIMIT {limit}`

// hasEarlierCounter is hasPrefix for the database that stmt writes to, whose transaction also sees
// the counters in newNames.
func (db *database) hasEarlierCounter(stmt *gorm.DB, prefix string, newNames []string) (bool, error) {
	found := map[string]int64{}
	err := db.runForStatement(stmt.Statement.Context, stmt, func(c sqlstore.Conn) error { return db.readPrefix(c, prefix, len(newNames)+1, found) })
	for _, name := range newNames {
		delete(found, name)
	}
	return len(found) > 0, err
}

// readPrefix adds up to limit used counters of prefix to found.
func (db *database) readPrefix(c sqlstore.Conn, prefix string, limit int, found map[string]int64) error {
	dated := prefix + ",period="
	length := dialect.Raw(fmt.Sprint(len([]rune(dated))))
	args := sqlstore.Args{"prefix": prefix, "dated": dated, "length": length, "limit": dialect.Raw(fmt.Sprint(limit))}
	return c.Query(selectPrefix, db.args(args), into(found))
}

// hasPrefix reports whether the database has committed a number of prefix.
func (db *database) hasPrefix(ctx context.Context, prefix string) (bool, error) {
	found := map[string]int64{}
	err := db.runOwn(ctx, func(c sqlstore.Conn) error { return db.readPrefix(c, prefix, 1, found) })
	if db.MissingTable(err) {
		return false, nil
	}
	return len(found) > 0, err
}
