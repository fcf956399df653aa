"""Files that hold many photos: archives, Parquet files and videos."""
