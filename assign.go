package idgen

import "gorm.io/gorm"

// AssignKeys fills tagged fields of rows that are already stored, such as the number of a draft invoice.
// value is a pointer to a model or a slice of it, and each row is found by its primary key. Without fields
// it fills those that have assign=manual.
//
// It locks the rows, gives a key to each whose stored field is empty, updates them, and sets the keys in
// value. A row that has a key keeps it, so a second call changes nothing. Scope and date are those of the
// stored row. It runs in the transaction of db, or else in one of its own. After an error nothing is
// stored and value is unchanged. A missing row is gorm.ErrRecordNotFound.
//
// If the model has the method AfterAssign(tx *gorm.DB) error, that runs before the update, which
// also saves the columns that it has changed.
func AssignKeys(db *gorm.DB, value any, fields ...string) error {
	p, err := pluginOf(db)
	if err != nil {
		return err
	}
	return p.chain.AssignKeys(db, value, fields)
}

// PeekNumber returns the gapless number that value, a model, would get now in field. It writes and locks
// nothing, so another transaction may take that number first.
func PeekNumber(db *gorm.DB, value any, field string) (string, error) {
	p, err := pluginOf(db)
	if err != nil {
		return "", err
	}
	return p.chain.PeekNumber(db, value, field)
}

// RaiseCounter raises the counter that value, a model, belongs to, up to the number in its field. Later
// numbers are above that one. A new counter is first seeded from the tables, and no counter is lowered.
func RaiseCounter(db *gorm.DB, value any, field string) error {
	p, err := pluginOf(db)
	if err != nil {
		return err
	}
	return p.chain.RaiseCounter(db, value, field)
}
