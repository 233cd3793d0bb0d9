"""The programs that the jobs benchmark runs beside onelane."""
