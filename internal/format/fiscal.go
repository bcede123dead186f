package format

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// SetYearStart reads the option yearstart, such as 04-01. It follows NewScheme, which must have got the reset "year".
func (s *Scheme) SetYearStart(text string) error {
	if text == "" {
		if s.hasNextYear {
			return errors.New("format has <yyyy+1> or <yy+1>, which are for a fiscal year (add yearstart=, as in yearstart=04-01)")
		}
		return nil
	}
	start, err := time.Parse("2006-1-2", "2001-"+text) // not a leap year, so that every year has the day
	if err != nil {
		return fmt.Errorf("yearstart=%s is not a month and a day that every year has (write the month first, as in yearstart=04-01)", text)
	}
	if s.Period != (DateParts{Year: true}) {
		return errors.New("yearstart starts the count again once a year (leave reset out)")
	}
	if start.YearDay() > 1 {
		s.YearStart = Date{Month: int(start.Month()), Day: start.Day()}
	}
	return nil
}

// IsFiscal reports whether the year starts on another day than 1 January.
func (s *Scheme) IsFiscal() bool { return s.YearStart != Date{} }

// convertToFiscal returns d with the year in which its fiscal year starts.
func (s *Scheme) convertToFiscal(d Date) Date {
	if slices.Compare(d[Month:], s.YearStart[Month:]) < 0 {
		d[Year]--
	}
	return d
}
