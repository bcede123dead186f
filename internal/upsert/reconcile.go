package upsert

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/gorm-idgen/idgen/internal/statement"
)

// Settle runs after the INSERT, before children are saved. A row that had a conflict gets the keys
// of the stored row, and a skipped row that no lookup finds gets none.
func (u *Upsert) Settle() error {
	if u.DB.DryRun || u.areAllRowsInserted() {
		return nil
	}
	for k, check := range u.plan.CollisionChecks {
		if check != CheckRowCount {
			continue
		}
		stored, _, err := u.findStoredKeys(u.keys[k], u.listGeneratedRows(u.Keys[k]))
		if u.keys[k].IsRepeating {
			stored, err = u.findStoredNumbers(u.Keys[k])
		}
		if err != nil {
			return err
		}
		if int64(len(stored)) > u.DB.RowsAffected {
			return newCollisionError("a generated " + u.Keys[k].Schema.Name)
		}
	}
	// GORM turns an UpdateAll that has no column to update into DO NOTHING.
	maySkipRows := u.conflict.maySkipRows() || readConflict(u.Stmt).maySkipRows()
	if len(u.plan.UncertainRows) == 0 || u.plan.ReturnsKeys && !maySkipRows {
		return nil
	}
	if err := u.reconcileKeys(maySkipRows); err != nil {
		return fmt.Errorf("finding the rows of an upsert: %w", err)
	}
	return nil
}

// areAllRowsInserted reports whether the INSERT's result proves that there was no conflict. MySQL's
// row count alone does not: it has 2 for a changed row, and 0 or 1 for an unchanged one.
func (u *Upsert) areAllRowsInserted() bool {
	switch {
	case u.DB.RowsAffected != int64(len(u.Rows)):
		return false
	case u.plan.CountsInserts && !u.WillReturn(): // RETURNING can be added after Guard
		return true
	case !u.plan.SignalsConflict || u.Stmt.Result.Result == nil:
		return false
	}
	// Any other insert ID is the signal, or a value from AUTO_INCREMENT that would hide it.
	id, err := u.Stmt.Result.Result.LastInsertId()
	isLastKey := func(key statement.Key) bool {
		return u.layout.Column(key.Schema).AutoIncrement && statement.Identity(u.Value(len(u.Rows)-1, key)) == strconv.FormatInt(id, 10)
	}
	return err == nil && (id == 0 || id > 0 && slices.ContainsFunc(u.Keys, isLastKey))
}

func (u *Upsert) reconcileKeys(maySkipRows bool) error {
	unresolved, absent, err := u.classifyRows()
	if err != nil {
		return err
	}
	loaded, err := u.loadConflictingRowKeys(unresolved, u.Keys, listIndexColumns, u.matchInsertedValues, u.lookUpLatest)
	if err != nil {
		return err
	}
	unresolved = subtractRows(unresolved, loaded)
	absent = subtractRows(absent, loaded)

	// A repeating key cannot show that its row is absent, but the row count can.
	isUnexplained := len(absent) > 0 || len(unresolved) > 0 && len(loaded) == 0 && u.DB.RowsAffected != int64(len(u.Rows))
	if isUnexplained && !u.plan.HasTarget {
		if loaded, err = u.loadKeysByNewIndexes(unresolved); err != nil {
			return err
		}
		absent = subtractRows(absent, loaded)
	}

	if len(absent) > 0 && !maySkipRows {
		return errors.New("a row updated one that no unique index finds (do not update the conflicting columns, or set the key yourself)")
	}
	for _, row := range absent {
		for _, key := range u.Keys {
			u.Replace(row, key, reflect.Value{})
		}
	}
	return nil
}

// classifyRows looks up the generated keys of Plan.UncertainRows. It returns the rows that may have
// the wrong keys, and those among them that were certainly not inserted.
func (u *Upsert) classifyRows() (unresolved, absent []int, _ error) {
	unresolved = u.plan.UncertainRows
	keys := u.keys
	if k := slices.IndexFunc(keys, func(key Key) bool { return isPrimaryKey(key, u.layout.Unique) }); k > 0 {
		keys = slices.Concat(keys[k:], keys[:k]) // CheckInUpdate relies on the primary key being first
	}
	for _, key := range keys {
		stored, missing, err := u.findStoredKeys(key, subtractRows(unresolved, absent))
		if err != nil {
			return nil, nil, err
		}
		absent = append(absent, missing...)
		slices.Sort(absent)
		// A derived key may belong to an older row, whose other keys differ.
		if !key.IsDerived || len(keys) == 1 {
			unresolved = subtractRows(unresolved, stored)
		}
	}
	return unresolved, absent, nil
}

// loadKeysByNewIndexes reads the layout again, and repeats the lookup if the unique indexes differ.
func (u *Upsert) loadKeysByNewIndexes(rows []int) ([]int, error) {
	layout, err := u.table.ReadLayout()
	if err != nil || reflect.DeepEqual(layout.Unique, u.layout.Unique) {
		return nil, err
	}
	u.setLayout(layout)
	loaded, err := u.loadConflictingRowKeys(rows, u.Keys, listIndexColumns, u.matchInsertedValues, u.lookUpLatest)
	u.MetNewIndex = len(loaded) > 0 || u.DB.RowsAffected == 0
	return loaded, err
}
