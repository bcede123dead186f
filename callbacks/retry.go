package callbacks

import (
	"fmt"
	"hash/maphash"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/txtrack"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// This file keeps a retry from using a key that a rollback has freed (see field.Field.IsRevocable). See package txtrack.

// trackNumbers follows an INSERT that can still be rolled back.
func (c *createState) trackNumbers() {
	var assignments []txtrack.Assignment
	for _, key := range c.Keys {
		if !key.IsRevocable(c.DB) {
			continue
		}
		for i, row := range c.Rows {
			if !key.Generated[i] {
				continue
			}
			assignment := txtrack.Assignment{Key: c.newTrackingKey(i, key)}
			if !row.IsMap() {
				assignment.Cell = c.Value(i, key)
				assignment.Snapshot = c.model.takeSnapshot(c.Stmt, row.Value(), key.Field)
			}
			assignments = append(assignments, assignment)
		}
	}
	if len(assignments) > 0 {
		c.model.chain.tracker.Record(c.Stmt.ConnPool, assignments)
	}
}

// refreshSnapshots follows a change that idgen has made to the structs, which is no sign that they hold another row.
func (c *createState) refreshSnapshots() {
	tracker := c.model.chain.tracker
	for _, key := range c.model.keys {
		if !c.target.IsNested || !key.IsRevocable(c.DB) {
			continue
		}
		for _, row := range c.Rows {
			cell := row.Get(c.Stmt.Context, key.Schema)
			if status, _ := tracker.Lookup(c.Stmt.ConnPool, cell, statement.Identity(cell)); status == txtrack.Pending {
				tracker.Refresh(cell, c.model.takeSnapshot(c.Stmt, row.Value(), key))
			}
		}
	}
}

var checksumSeed = maphash.MakeSeed()

// takeSnapshot collects the cheapest evidence that is conclusive.
func (m *model) takeSnapshot(stmt *gorm.Statement, row reflect.Value, key *field.Field) txtrack.Snapshot {
	// Go shares the memory of all strings of one byte.
	if text := reflect.Indirect(findCell(stmt, key.Schema, row)); text.Kind() == reflect.String && text.Len() > 1 {
		return txtrack.Snapshot{Text: text.String()}
	}
	canReissueKey := key.Schema.PrimaryKey || dialect.Named(stmt.Name()) == dialect.SQLite
	if !canReissueKey || row.Type() != m.schema.ModelType {
		return txtrack.Snapshot{}
	}
	if m.creationTime != nil {
		return txtrack.Snapshot{CreatedAt: format.GetTime(findCell(stmt, m.creationTime, row))}
	}
	var hash maphash.Hash
	hash.SetSeed(checksumSeed)
	foreignKeys := statement.ListForeignKeys(m.schema) // which GORM sets again in a retry
	for _, f := range m.schema.Fields {
		if f.DBName != "" && !f.PrimaryKey && f.AutoUpdateTime == 0 && !slices.Contains(foreignKeys, f) {
			_, _ = hash.WriteString(statement.Identity(findCell(stmt, f, row)) + "\x00")
		}
	}
	return txtrack.Snapshot{Checksum: hash.Sum64()}
}

// findCell returns a field of a struct, or the invalid value if it lies behind a nil embedded pointer.
func findCell(stmt *gorm.Statement, f *schema.Field, row reflect.Value) reflect.Value {
	if !row.CanAddr() || row.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	if slices.Min(f.StructField.Index) < 0 { // ReflectValueOf would allocate that pointer
		if _, isZero := f.ValueOf(stmt.Context, row); isZero {
			return reflect.Value{}
		}
	}
	return f.ReflectValueOf(stmt.Context, row)
}

func (c *createState) newTrackingKey(i int, key statement.Key) txtrack.Key {
	trackingKey := txtrack.Key{Field: key.Name, Number: statement.Identity(c.Value(i, key))}
	for _, f := range key.Scope.Fields {
		trackingKey.Scope += statement.Identity(c.Rows[i].Get(c.Stmt.Context, f)) + "\x00"
	}
	return trackingKey
}

// A trackedNumber is the gapless field of one struct, with the outcome of its transaction.
type trackedNumber struct {
	status    txtrack.Status
	row, cell reflect.Value
	// hasReissuedKey says that a rollback has freed the primary key too, so a stored row may have it.
	hasReissuedKey bool
	// isAmbiguous says that the struct may since have been overwritten with that stored row.
	isAmbiguous bool
}

func (m *model) lookUpNumber(stmt *gorm.Statement, row reflect.Value, key *field.Field) (number trackedNumber) {
	number.row, number.cell = row, findCell(stmt, key.Schema, row)
	if !number.cell.IsValid() || m.chain.tracker.IsEmpty() {
		return number
	}
	var recorded txtrack.Snapshot
	number.status, recorded = m.chain.tracker.Lookup(stmt.ConnPool, number.cell, statement.Identity(number.cell))
	hasStaleRowID := row.Type() == m.schema.ModelType && m.chain.isRolledBackRowID(stmt, findRowID(stmt, m.schema, row))
	if statement.IsEmpty(number.cell) {
		if hasStaleRowID { // the create failed after its INSERT
			number.status, number.hasReissuedKey = txtrack.RolledBack, true
		}
		return number
	}
	if number.status < txtrack.InDoubt {
		return number
	}
	current := m.takeSnapshot(stmt, row, key)
	if unsafe.StringData(current.Text) != unsafe.StringData(recorded.Text) { // an equal string from elsewhere
		number.status = txtrack.Untracked
	}
	number.hasReissuedKey = key.Schema.PrimaryKey || hasStaleRowID
	number.isAmbiguous = current != recorded
	return number
}

func (c *createState) discardNumber(number trackedNumber) {
	c.model.chain.tracker.Forget(number.cell)
	c.discarded = append(c.discarded, number.cell)
	number.cell.SetZero()
	if c.getTable().Embedded() && c.HoldsModels() {
		c.model.chain.discardRowIDs(c.Stmt, c.Model, number.row, map[reflect.Value]bool{})
	}
}

// listRevocableKeys returns the keys that may have come from a transaction which rolled back.
func (c *createState) listRevocableKeys() (keys []statement.Key) {
	for _, key := range c.Keys {
		if !c.DB.DryRun && key.IsRevocable(c.DB) && !c.model.chain.tracker.IsEmpty() {
			keys = append(keys, key)
		}
	}
	return keys
}

// discardRolledBack empties the keys that a rollback has freed. It runs before hooks.
func (c *createState) discardRolledBack() {
	for _, key := range c.listRevocableKeys() {
		for _, row := range c.Rows {
			number := c.model.lookUpNumber(c.Stmt, row.Value(), key.Field)
			// Only an upsert has a use for a struct that stands for a stored row.
			if number.status == txtrack.RolledBack && (!number.isAmbiguous || !upsert.Is(c.Stmt)) {
				c.discardNumber(number)
			}
		}
	}
}

// discardUncommittedKeys is discardUncommitted for the keys that lock no counter.
func (c *createState) discardUncommittedKeys() error {
	for _, key := range c.listRevocableKeys() {
		if key.IsGapless() {
			continue
		}
		if err := c.discardUncommitted(key); err != nil {
			return wrapError(key.Name, err)
		}
	}
	return nil
}

// reinstateDiscarded follows a failed retry. The next Save must still know that its row is not stored.
func (c *createState) reinstateDiscarded() {
	for _, cell := range c.discarded {
		if statement.IsEmpty(cell) {
			c.model.chain.tracker.Reinstate(cell, statement.Identity(cell))
		}
	}
}

// discardUncommitted asks the table about the numbers whose transaction has no known outcome.
func (c *createState) discardUncommitted(key statement.Key) error {
	var inDoubt []int
	for i, row := range c.Rows {
		if cell := c.Value(i, key); statement.IsEmpty(cell) || c.isStored {
			c.model.chain.tracker.Forget(cell) // it may be about to get the same number again
		} else if number := c.model.lookUpNumber(c.Stmt, row.Value(), key.Field); number.status >= txtrack.InDoubt {
			inDoubt = append(inDoubt, i)
		}
	}
	committed, err := upsert.FindCommitted(&c.Batch, c.getTable(), key, inDoubt)
	if err != nil {
		return err
	}
	for _, i := range inDoubt {
		_, isCommitted := slices.BinarySearch(committed, i)
		switch number := c.model.lookUpNumber(c.Stmt, c.Rows[i].Value(), key.Field); {
		case !isCommitted, number.status == txtrack.RolledBack && !number.isAmbiguous:
			c.discardNumber(number)
		case number.status == txtrack.RolledBack && number.hasReissuedKey:
			return newReissuedKeyError(number)
		}
	}
	return nil
}

func newReissuedKeyError(number trackedNumber) error {
	return fmt.Errorf("%w: the row with the number %s was rolled back, and another may have its primary key now (pass the struct to Create for a new row, or to First for the stored one)",
		gorm.ErrInvalidData, statement.Identity(number.cell))
}

// checkParents is for the copy of a rolled-back child whose primary key is reissued with its number.
// The stored row with that key may be a competitor's, which the upsert would move to this parent.
func (c *createState) checkParents(key statement.Key, presets upsert.Presets, rows []int) error {
	if !c.IsAssociation() || !key.Schema.PrimaryKey && !c.getTable().Embedded() {
		return nil
	}
	revoked := slices.DeleteFunc(slices.Clone(rows), func(i int) bool {
		return !c.model.chain.tracker.WasRevoked(c.newTrackingKey(i, key))
	})
	if len(revoked) == 0 {
		return nil
	}
	reparented, err := presets.FindReparented(revoked)
	if err != nil || len(reparented) == 0 {
		return err
	}
	return fmt.Errorf("%w: the number %s was rolled back in this process, and its primary key is stored under another parent (empty both before a retry; to move the stored row, update its foreign key)",
		gorm.ErrDuplicatedKey, statement.Identity(c.Value(reparented[0], key)))
}

// visitRevocableFields calls visit for each revocable field of each struct of an update, delete or query.
func (ms *models) visitRevocableFields(db *gorm.DB, visit func(m *model, row reflect.Value, key *field.Field)) {
	if db.Error != nil || db.Statement.Schema == nil || ms.chain.tracker.IsEmpty() {
		return
	}
	m := ms.find(db.Statement.Schema)
	if m == nil {
		return
	}
	for _, key := range m.keys {
		if key.IsRevocable(db) {
			statement.VisitStructs(db.Statement.ReflectValue, m.schema.ModelType, func(row reflect.Value) { visit(m, row, key) })
		}
	}
}

// guardWrite runs before an update or a delete of structs whose row may have been rolled back.
func (ms *models) guardWrite(db *gorm.DB) {
	ms.visitRevocableFields(db, func(m *model, row reflect.Value, key *field.Field) {
		stmt, number := db.Statement, m.lookUpNumber(db.Statement, row, key)
		isHarmless := key.IsManual && !number.hasReissuedKey // the row may be stored, and the number is not written
		if number.status != txtrack.RolledBack || db.Error != nil || isHarmless {
			return
		}
		dest := reflect.ValueOf(stmt.Dest)
		for dest.Kind() == reflect.Pointer {
			dest = dest.Elem()
		}
		isDest := dest.CanAddr() && dest.Addr().Equal(row.Addr())
		switch {
		case isDest && slices.Equal(stmt.Selects, []string{"*"}):
			// Save creates the row if its UPDATE changes none.
			stmt.AddClause(clause.Where{Exprs: []clause.Expression{gorm.Expr("1 = 0")}})
			stmt.Omits = append(slices.Clip(stmt.Omits), clause.Associations)
		case number.hasReissuedKey:
			_ = db.AddError(wrapError(key.Name, newReissuedKeyError(number)))
		case isDest && !number.isAmbiguous:
			stmt.Omits = append(slices.Clip(stmt.Omits), key.Schema.DBName)
		}
	})
}

// forgetLoaded runs after a query, which may have loaded a stored row into a tracked struct.
func (ms *models) forgetLoaded(db *gorm.DB) {
	if db.RowsAffected == 0 {
		return
	}
	ms.visitRevocableFields(db, func(m *model, row reflect.Value, key *field.Field) {
		selected, isRestricted := db.Statement.SelectAndOmitColumns(false, false)
		if isSelected, isListed := selected[key.Schema.DBName]; !isSelected && (isListed || isRestricted) {
			return
		}
		if cell := findCell(db.Statement, key.Schema, row); cell.IsValid() && ms.chain.tracker.IsTracked(cell) {
			ms.chain.tracker.Refresh(cell, m.takeSnapshot(db.Statement, row, key))
			ms.chain.tracker.Forget(cell)
		}
		ms.chain.tracker.Forget(findRowID(db.Statement, m.schema, row))
	})
}

var ddlKeywords = []string{"CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"}

// observeExec runs after db.Exec, which is how GORM sets savepoints and migrates.
func (ch *Chain) observeExec(db *gorm.DB) {
	pool := db.Statement.ConnPool
	if db.Error != nil || db.DryRun || !gormcompat.InTransaction(pool) {
		return
	}
	const maxLength = 128 // of a statement on a savepoint
	text := strings.TrimSpace(db.Statement.SQL.String())
	words := strings.Fields(strings.ToUpper(strings.TrimSuffix(text[:min(len(text), maxLength)], ";")))
	switch {
	case len(words) < 2:
	case words[0] == "SAVEPOINT":
		ch.tracker.RecordSavepoint(pool, words[1])
	case words[0] == "ROLLBACK" && slices.Contains(words, "TO"):
		ch.tracker.RecordRollbackTo(pool, words[len(words)-1])
	case slices.Contains(ddlKeywords, words[0]) && words[1] != "TEMPORARY" && dialect.Named(db.Name()) == dialect.MySQL:
		ch.tracker.RecordDDL(pool)
	}
}
