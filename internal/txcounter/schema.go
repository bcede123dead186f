package txcounter

import (
	"sync/atomic"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

// On PostgreSQL the counters are in the table that the transaction's search_path resolves, which may be
// one in each schema. Where it resolves none, they are in the table of the default search_path.

// A searchPathState is what the process knows about the search paths of one database's transactions.
type searchPathState struct {
	defaultTable atomic.Pointer[dialect.Raw] // qualified and quoted
	hasResolved  atomic.Bool                 // some transaction has resolved the table's name
	hasMissed    atomic.Bool                 // and some has not
}

// readQualifiedTable returns the table that c resolves, or "".
func (db *database) readQualifiedTable(c sqlstore.Conn) (table dialect.Raw, err error) {
	if db.TxCounter.QualifiedName != "" {
		err = c.Query(db.TxCounter.QualifiedName, db.table.Args(db.Dialect), sqlstore.Into(&table))
	}
	return table, err
}

func (db *database) quoteDefaultTable() dialect.Raw {
	if table := db.searchPath.defaultTable.Load(); table != nil && *table != "" {
		return *table
	}
	return db.QuoteTable(db.table.Name)
}

// resolveTable returns the table in which a transaction finds a counter. That costs a round trip at first use, and from then
// on only if some transaction has not resolved the name.
func (db *database) resolveTable(tx sqlstore.Conn, name string) (dialect.Raw, error) {
	if backend.HasSchemaScope(name) { // a qualified table name and a search_path must lead to one counter
		return db.quoteDefaultTable(), nil
	}
	state := &db.searchPath
	if db.TxCounter.QualifiedName == "" || state.hasResolved.Load() && !state.hasMissed.Load() {
		return db.QuoteTable(db.table.Name), nil
	}
	table, err := db.readQualifiedTable(tx)
	if err != nil {
		return "", err
	}
	if table == "" {
		state.hasMissed.Store(true)
		return db.quoteDefaultTable(), nil
	}
	state.hasResolved.Store(true)
	return table, nil
}
