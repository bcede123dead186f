// Package invoices is the models and the random workload of the tests for gapless numbers.
package invoices

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// Invoice is numbered by tenant and year.
type Invoice struct {
	ID       int64 `idgen:"segment"`
	TenantID int64 `gorm:"uniqueIndex:number"`
	IssuedAt time.Time
	Number   string  `gorm:"size:32;uniqueIndex:number" idgen:"gapless,prefix=invoice,scope=TenantID,format=INV-<yyyy>-%06d,at=IssuedAt,zone=Europe/Berlin"`
	Ref      *string `gorm:"size:32;unique"`
	Note     string
	Lines    []Line
}

// Line is numbered within its invoice.
type Line struct {
	ID        int64
	InvoiceID int64
	Position  int32 `idgen:"gapless,prefix=line,scope=InvoiceID"`
}

// Dates in two periods.
var (
	In2026 = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)
	In2027 = In2026.AddDate(1, 0, 0)
)

// New returns an invoice of 2027.
func New(tenant int64) Invoice { return Invoice{TenantID: tenant, IssuedAt: In2027} }

// NewWithRef returns an invoice that conflicts with any other of the same ref.
func NewWithRef(tenant int64, ref string) Invoice {
	row := New(tenant)
	row.Ref = &ref
	return row
}

// CreateRandom is one create of any form. Many of them fail, on a Ref that is taken.
func CreateRandom(db *gorm.DB, random *rand.Rand) error {
	rows := make([]Invoice, 1+random.IntN(2)*random.IntN(5))
	for i := range rows {
		if rows[i] = New(random.Int64N(3)); random.IntN(3) == 0 {
			rows[i] = NewWithRef(rows[i].TenantID, fmt.Sprint(rows[i].TenantID, "-", random.IntN(20)))
		} else if random.IntN(4) == 0 {
			rows[i].IssuedAt = In2026
		}
		rows[i].Lines = make([]Line, random.IntN(3))
	}
	switch db = db.Session(&gorm.Session{SkipDefaultTransaction: random.IntN(3) == 0}); random.IntN(5) {
	case 0:
		return db.CreateInBatches(rows, 2).Error
	case 1:
		return db.Clauses(clause.OnConflict{DoNothing: true}).Create(&rows).Error
	case 2:
		return db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "ref"}}, UpdateAll: true}).Create(&rows).Error
	case 3:
		return db.Model(&Invoice{}).Create(map[string]any{"tenant_id": rows[0].TenantID, "issued_at": rows[0].IssuedAt, "ref": rows[0].Ref}).Error
	}
	return db.Create(&rows).Error
}

// RequireOneToN checks the committed numbers of every tenant and year, and returns the invoice count.
func RequireOneToN(t *testing.T, db *gorm.DB) int {
	t.Helper()
	var invoices []Invoice
	require.NoError(t, db.Order("number").Preload("Lines", func(db *gorm.DB) *gorm.DB { return db.Order("position") }).Find(&invoices).Error)
	counts := map[string]int{}
	for _, row := range invoices {
		series := fmt.Sprint(row.TenantID, "/", row.IssuedAt.Year())
		counts[series]++
		require.Equal(t, fmt.Sprintf("INV-%d-%06d", row.IssuedAt.Year(), counts[series]), row.Number, "tenant %d", row.TenantID)
		for i, line := range row.Lines {
			require.EqualValues(t, i+1, line.Position)
		}
	}
	return len(invoices)
}
