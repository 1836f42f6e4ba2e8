-- What an analyst asks of one table, beyond a filter and a sum. The parameters in braces are TPC-H's.

-- top_rows
select * from lineitem where l_partkey <> {size}
order by l_quantity desc, l_extendedprice, l_orderkey, l_linenumber limit 20;

-- first_comments
select l_comment, l_orderkey from lineitem where l_partkey <> {size} order by l_comment, l_orderkey limit 20;

-- top_suppliers
select l_suppkey, sum(l_extendedprice * l_tax) as taxes from lineitem where l_partkey <> {size}
group by l_suppkey order by taxes desc, l_suppkey limit 20;

-- top_orders
select l_orderkey, sum(l_quantity) as units, max(l_receiptdate) from lineitem where l_partkey <> {size}
group by l_orderkey order by units desc, l_orderkey limit 20;

-- top_part_days
select l_partkey, l_shipdate, sum(l_quantity) as units from lineitem where l_partkey <> {size}
group by l_partkey, l_shipdate order by units desc, l_partkey, l_shipdate limit 20;

-- top_comments
select l_comment, sum(l_quantity) as units from lineitem where l_partkey <> {size}
group by l_comment having count(*) > 1 order by units desc, l_comment limit 20;

-- distinct_orders
select count(distinct l_orderkey) from lineitem where l_shipmode in {modes};

-- distinct_by_flag
select l_returnflag, count(distinct l_partkey), avg(l_quantity) from lineitem where l_partkey <> {size}
group by l_returnflag;

-- by_quarter
select cast(date_trunc('quarter', l_receiptdate) as date), count(*), sum(l_quantity) from lineitem
where l_partkey <> {size} group by 1;

-- by_weekday
select extract(dow from l_shipdate), l_shipmode, avg(l_discount) from lineitem
where extract(day from l_receiptdate) <> {day} group by 1, 2;

-- by_first_word
select upper(split_part(trim(l_comment), ' ', 1)), count(*) from lineitem where l_partkey <> {size} group by 1;

-- by_magnitude
select floor(ln(cast(l_extendedprice as double))), count(*), sum(abs(l_tax - l_discount)) from lineitem
where l_partkey <> {size} group by 1;

-- ilike
select l_linestatus, count(*) from lineitem where l_comment ilike '%LY {adjective}%' group by l_linestatus;

-- regex
select sum(length(regexp_replace(l_comment, '[a-z]+ly ({adjective}|{noun})', '-'))) from lineitem;

-- text_range
select l_shipinstruct, l_linenumber, min(l_comment), max(l_comment) from lineitem where l_partkey <> {size}
group by l_shipinstruct, l_linenumber;

-- spreads
select l_returnflag, var_samp(price), stddev_pop(units), covar_samp(price, units), corr(price, units)
from (
    select l_returnflag, cast(l_extendedprice as double) as price, cast(l_quantity as double) as units
    from lineitem where l_partkey <> {size}) as lines
group by l_returnflag;
