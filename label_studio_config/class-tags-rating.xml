<View>
  <Image name="image" value="$image" maxHeight="55vh" zoom="true"/>
  <Choices name="place" toName="image" choice="single-radio" showInline="true" required="true">
    <Choice value="indoors"/>
    <Choice value="outdoors"/>
  </Choices>
  <Choices name="weather" toName="image" choice="multiple" showInline="true" visibleWhen="choice-selected" whenTagName="place" whenChoiceValue="outdoors">
    <Choice value="snow"/>
    <Choice value="rain"/>
    <Choice value="sunshine"/>
  </Choices>
  <Rating name="quality" toName="image" maxRating="3" required="true"/>
</View>
