package upsert

import (
	"slices"
	"strings"

	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/statement"
)

const maxParameters = 65535 // in one MySQL statement

// Conflict is how a statement handles a row that violates a unique index.
type Conflict struct {
	clause.OnConflict
	HasClause bool // the statement has the embedded clause
	IsOpaque  bool // INSERT IGNORE, REPLACE, or a clause of the caller's own type
}

func (c Conflict) maySkipRows() bool { return c.IsOpaque || c.DoNothing || len(c.Where.Exprs) > 0 }

// Key is a tagged field of the statement, with the properties that affect an upsert.
type Key struct {
	statement.Key
	IsRandom    bool // no other writer can have stored a generated value
	IsDerived   bool // equal inputs give equal values, so a conflict is not a collision
	IsRepeating bool // a value recurs in other scopes or periods, so it identifies no row
}

// Features is what the database, the model and the rest of the statement allow.
type Features struct {
	PrimaryKey            []string // the model's columns
	RowCount, ColumnCount int

	IsKnownDialect    bool
	AnyIndexConflicts bool // the database ignores the conflict target
	HasListedIndexes  bool // the indexes come from the database, not from the model's tags
	InTransaction     bool
	CanReturnKeys     bool // GORM can scan every key from RETURNING
	HasReturning      bool // the statement has RETURNING for other columns
	CountsInserts     bool // the rows affected by DO NOTHING are exactly those inserted
	CanCheckInUpdate  bool // an assignment in the update clause can fail the statement
	IsInsertIDUnused  bool // neither GORM nor the caller uses the statement's insert ID
}

// CollisionCheck is how an upsert detects that another writer has stored a generated key.
type CollisionCheck int

// The checks, from the cheapest to the most expensive.
const (
	NoCheck            CollisionCheck = iota // there is no collision, or the database rejects it
	CheckInUpdate                            // the update clause fails the statement
	CheckRowCount                            // DO NOTHING leaves more of the keys in the table than it inserted
	CheckByKeyLookup                         // a query for the keys, before the INSERT
	CheckByIndexLookup                       // a query for each unique index with the key, before the INSERT
)

// Plan is every decision about one upsert. With the zero value there is nothing to check or reconcile.
type Plan struct {
	Arbiters  []catalog.Index // the unique indexes on which a conflict is handled instead of rejected
	HasTarget bool            // the clause names the only arbiter

	IsPlainInsert bool   // only a generated key can conflict, which must fail, so the clause is removed
	DroppedField  string // an auto-increment key that the upsert may omit, as SQL Server's MERGE does

	UncertainRows   []int            // the rows that have a generated key and may not be inserted
	CollisionChecks []CollisionCheck // one for each key
	ReturnsKeys     bool             // RETURNING delivers the keys of all rows
	CountsInserts   bool             // the rows affected are those inserted
	SignalsConflict bool             // the insert ID tells whether any row had a conflict
}

// BuildPlan decides how to run an upsert on a table with the given unique indexes. It is pure.
func BuildPlan(conflict Conflict, indexes []catalog.Index, keys []Key, features Features) (plan Plan) {
	plan.Arbiters, plan.HasTarget = findArbiters(conflict, indexes, features)

	// Without a target, the clause also covers indexes that are newer than the cached layout.
	areArbitersComplete := plan.HasTarget && features.IsKnownDialect
	areAllRowsNew := true
	for row := range features.RowCount {
		canConflict := func(arbiter catalog.Index) bool { return !isNewToIndex(keys, arbiter, row) }
		isNew := !conflict.IsOpaque && !slices.ContainsFunc(plan.Arbiters, canConflict)
		hasGeneratedKey := slices.ContainsFunc(keys, func(key Key) bool { return key.Generated[row] })
		if hasGeneratedKey && (!isNew || !areArbitersComplete) {
			plan.UncertainRows = append(plan.UncertainRows, row)
		}
		areAllRowsNew = areAllRowsNew && isNew
	}

	dropped := slices.IndexFunc(keys, func(key Key) bool { return !features.IsKnownDialect && key.Schema.AutoIncrement && key.AnyGenerated() })
	if areAllRowsNew && (plan.HasTarget || len(plan.Arbiters) > 0 && dropped >= 0) {
		return Plan{IsPlainInsert: true}
	}
	if dropped >= 0 {
		return Plan{DroppedField: keys[dropped].Schema.Name}
	}

	// GORM assigns RETURNING by position, so it needs every row, and would overwrite a caller's key.
	hasPresetKey := slices.ContainsFunc(keys, func(key Key) bool { return !key.AllGenerated() })
	plan.ReturnsKeys = features.IsKnownDialect && features.CanReturnKeys && !conflict.maySkipRows() && !hasPresetKey
	// With RETURNING, GORM counts the rows itself and reads no insert ID.
	hasResult := !plan.ReturnsKeys && !features.HasReturning
	plan.CountsInserts = hasResult && features.CountsInserts && conflict.DoNothing && !conflict.IsOpaque
	// IGNORE would suppress the error of a check.
	canCheckInUpdate := features.CanCheckInUpdate && features.HasListedIndexes && conflict.HasClause && !conflict.IsOpaque
	plan.SignalsConflict = hasResult && canCheckInUpdate && features.IsInsertIDUnused

	// The update sees only the first conflicting row, which is that of the primary key. Its check
	// suffices only if the rows are then reconciled by the primary key, or by RETURNING.
	hasReliableKeys := plan.ReturnsKeys || slices.ContainsFunc(keys, func(key Key) bool { return isPrimaryKey(key, indexes) && key.AllGenerated() })
	canListKeys := features.RowCount*(features.ColumnCount+2*len(keys)) < maxParameters/2
	for _, key := range keys {
		check := CheckByKeyLookup
		isRejectedByDatabase := plan.ReturnsKeys && plan.HasTarget && !isIndexed(key.Key, plan.Arbiters)
		switch {
		case key.IsRandom || key.IsDerived || !key.AnyGenerated() || !isIndexed(key.Key, indexes) || isRejectedByDatabase:
			check = NoCheck
		case key.IsRepeating && key.IsGapless() && canCheckInUpdate && key.AllGenerated():
			check = CheckInUpdate // after a conflict on another index, the number is found not to be stored
		case key.IsRepeating && key.IsGapless() && plan.CountsInserts && key.AllGenerated():
			check = CheckRowCount
		case key.IsRepeating:
			check = CheckByIndexLookup
		case canCheckInUpdate && (hasReliableKeys || isPrimaryKey(key, indexes)) && (key.AllGenerated() || canListKeys):
			check = CheckInUpdate
		case key.IsShortID():
			check = CheckByIndexLookup // the remaining checks compare in Go, and miss a key that differs only by case
		case plan.CountsInserts && key.AllGenerated() && (features.RowCount == 1 || features.InTransaction):
			check = CheckRowCount // an error after the INSERT leaves no partial batch
		}
		plan.CollisionChecks = append(plan.CollisionChecks, check)
	}
	return plan
}

// findArbiters returns Plan.Arbiters and Plan.HasTarget.
func findArbiters(conflict Conflict, indexes []catalog.Index, features Features) (arbiters []catalog.Index, hasTarget bool) {
	var target catalog.Index
	for _, column := range conflict.Columns {
		target.Columns = append(target.Columns, column.Name)
	}
	if target.Columns == nil && conflict.UpdateAll && conflict.OnConstraint == "" {
		target.Columns = features.PrimaryKey
	}
	constraint := slices.IndexFunc(indexes, func(index catalog.Index) bool { return index.Name == strings.Trim(conflict.OnConstraint, `"`) })
	usesTarget := !conflict.IsOpaque && !features.AnyIndexConflicts
	switch {
	case usesTarget && conflict.OnConstraint != "" && constraint >= 0:
		return indexes[constraint : constraint+1], true
	case usesTarget && target.Columns != nil:
		return []catalog.Index{target}, true
	case !features.HasListedIndexes && target.Columns != nil:
		return append(slices.Clip(indexes), target), false
	}
	return indexes, false
}

// isNewToIndex reports whether row has a generated key in index, so that only a collision can conflict there.
func isNewToIndex(keys []Key, index catalog.Index, row int) bool {
	return slices.ContainsFunc(keys, func(key Key) bool {
		return key.Generated[row] && !key.IsDerived && index.Position(key.Schema) >= 0
	})
}

// isPrimaryKey reports whether key identifies a row in MySQL's primary index.
func isPrimaryKey(key Key, indexes []catalog.Index) bool {
	isInPrimary := func(index catalog.Index) bool { return index.Name == "PRIMARY" && index.Position(key.Schema) >= 0 }
	return !key.IsDerived && !key.IsRepeating && slices.ContainsFunc(indexes, isInPrimary)
}

func isIndexed(key statement.Key, indexes []catalog.Index) bool {
	return slices.ContainsFunc(indexes, func(index catalog.Index) bool { return index.Position(key.Schema) >= 0 })
}
