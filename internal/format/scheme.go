package format

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// Scheme is how a field writes its numbers, and after which period it starts counting again.
type Scheme struct {
	*Template
	// Period has the parts of the date that choose the counter.
	Period DateParts
	Zone   *time.Location
	// YearStart has the month and the day on which a fiscal year starts, or is zero.
	YearStart Date
	// HasCalendarDate says that a row's time is a date, which is not converted to Zone.
	HasCalendarDate atomic.Bool
}

var resetPeriods = map[string]DateParts{"never": {}, "year": {true}, "month": {true, true}, "day": {true, true, true}}

// NewScheme reads the options format, reset and zone.
func NewScheme(format, reset, zone string) (*Scheme, error) {
	number, err := ParseNumber(format)
	if err != nil {
		return nil, err
	}
	s := &Scheme{}
	if s.Template, err = newTemplate(number); err != nil {
		return nil, err
	}
	if s.Period, err = choosePeriod(s.Printed, reset); err != nil {
		return nil, err
	}
	if s.Zone, err = time.LoadLocation(zone); err != nil {
		return nil, fmt.Errorf(`zone=%s is not a known zone such as Europe/Berlin (where the system has none, import _ "time/tzdata")`, zone)
	}
	return s, nil
}

// choosePeriod goes by the printed date where it can. So a format with a month and no year has one
// counter for all Januaries, and repeats no text.
func choosePeriod(printed DateParts, reset string) (DateParts, error) {
	period, isKnown := resetPeriods[strings.ToLower(reset)]
	switch {
	case reset == "":
		return printed, nil
	case !isKnown:
		return period, fmt.Errorf("reset=%s is not never, year, month or day", reset)
	}
	for part, counts := range period {
		if isFinest := counts && (part == Day || !period[part+1]); isFinest && printed[part] {
			period = DateParts{period[Year] && printed[Year], period[Month] && printed[Month], period[Day]}
		}
	}
	if period[Year] && printed[Month] && !printed[Year] {
		return period, fmt.Errorf("with reset=%s a format that has a month and no year repeats after twelve months (add <yyyy>)", reset)
	}
	return period, nil
}

// IsDated reports whether a row's time matters.
func (s *Scheme) IsDated() bool { return s.Period != DateParts{} || s.Printed != DateParts{} }

// PrintsPeriod reports whether a value tells its period.
func (s *Scheme) PrintsPeriod() bool { return includes(s.Printed, s.Period) }

// PrintsOnlyPeriod reports whether all values of a period print the same date.
func (s *Scheme) PrintsOnlyPeriod() bool { return includes(s.Period, s.Printed) }

func includes(outer, inner DateParts) bool {
	return (outer[Year] || !inner[Year]) && (outer[Month] || !inner[Month]) && (outer[Day] || !inner[Day])
}

// GetDate returns the date of a row's time. Its year is that in which the fiscal year starts.
func (s *Scheme) GetDate(at time.Time) Date {
	if !s.IsDated() {
		return Date{}
	}
	if !s.HasCalendarDate.Load() {
		at = at.In(s.Zone)
	}
	return s.convertToFiscal(Date{at.Year(), int(at.Month()), at.Day()})
}

// ConvertClock returns the time of a row that is dated by the instant now. driverZone, unless nil, is
// the zone to which the driver converts it.
func (s *Scheme) ConvertClock(now time.Time, driverZone *time.Location) time.Time {
	if !s.HasCalendarDate.Load() {
		return now
	}
	local := now.In(s.Zone)
	return time.Date(local.Year(), local.Month(), local.Day(), 0, 0, 0, 0, cmp.Or(driverZone, now.Location()))
}

// TruncateToPeriod returns d with zeros for the parts that do not count.
func (s *Scheme) TruncateToPeriod(d Date) (period Date) {
	if s.hasShortYear {
		d[Year] = 2000 + d[Year]%100
	}
	for part, counts := range s.Period {
		if counts {
			period[part] = d[part]
		}
	}
	return period
}

// FormatPeriod returns a period as the name of its counter has it, or "" if there are no periods.
func (s *Scheme) FormatPeriod(period Date) string {
	switch {
	case s.Period[Day]:
		return fmt.Sprintf("%04d-%02d-%02d", period[Year], period[Month], period[Day])
	case s.Period[Month]:
		return fmt.Sprintf("%04d-%02d", period[Year], period[Month])
	case s.IsFiscal():
		return fmt.Sprintf("FY%04d", period[Year])
	case s.Period[Year]:
		return fmt.Sprintf("%04d", period[Year])
	}
	return ""
}

// Classify returns the number in the text of a row, and the row's period. It reports false for a
// text in another format.
func (s *Scheme) Classify(text, scope string, at time.Time, ignoresCase bool) (number int64, period Date, isValid bool) {
	number, date, isValid := s.parse(text, scope, ignoresCase)
	if !s.PrintsPeriod() {
		date = s.GetDate(at)
	}
	return number, s.TruncateToPeriod(date), isValid
}
